from cli.conftest import command, model_file  # noqa: F401
from lm.conftest import peer  # noqa: F401
