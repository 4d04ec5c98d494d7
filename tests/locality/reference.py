"""Slow, plain models to test the fast ones against."""

from collections import OrderedDict


class PlainLru:
    def __init__(self, lines):
        self.lines = lines
        self.held = OrderedDict()

    def misses(self, line):
        missed = line not in self.held
        self.held[line] = None
        self.held.move_to_end(line)
        if len(self.held) > self.lines:
            self.held.popitem(last=False)
        return missed
