"""Directories of the source tree."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
CONFIGS_DIRECTORY = PROJECT_ROOT / "configs"
FIXTURES_DIRECTORY = PROJECT_ROOT / "tests" / "fixtures"
