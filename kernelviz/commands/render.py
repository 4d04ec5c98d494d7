"""`kernelviz render`."""

from __future__ import annotations

import argparse

from kernelviz import lab


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The view, the figure and its width."""
    parser.add_argument("view", help='a file from the explorer\'s "Save view"')
    parser.add_argument("out", help="the figure to write: .pdf, .svg, .png, .html, .json, .csv or .tex")
    parser.add_argument("--width", default="column", help='"column" (the default), "page", or inches')
    parser.add_argument("--tab", action="append", default=[], help="a chart to draw; repeat it for panels")


def run(args: argparse.Namespace) -> int:
    """Write the figure."""
    try:
        width = float(args.width)
    except ValueError:
        width = args.width
    print(lab.render(args.view, args.out, width, args.tab))
    return 0
