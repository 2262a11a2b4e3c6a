"""What is special to each driver, behind the interface of `base.Compiler`. Files named *_worker run in workers."""
