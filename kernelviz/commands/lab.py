"""`kernelviz lab`."""

from __future__ import annotations

import argparse

from kernelviz import lab


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Options that we do not know go to JupyterLab."""
    parser.add_argument("--folder", help="where to work; notebooks that it lacks are copied there")
    parser.epilog = "Other options, such as --no-browser or --port=8890, are passed to JupyterLab."
    parser.set_defaults(passed_on=[])


def run(args: argparse.Namespace) -> int:
    """Run JupyterLab until it is stopped."""
    return lab.launch(args.folder, args.passed_on)
