"""How to compile for each driver. `compiler/targets.py` lists their toolchains. Files named *_worker run in workers."""
