"""Sets up .venv and runs the tests there. Arguments go to pytest, and --all adds the slow tests."""

import sys

from environments import ROOT, environment, run

python = environment(ROOT / ".venv", "--editable", f"{ROOT}[pocl,test]")
run(python, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", *sys.argv[1:], cwd=ROOT)
