"""Compiled code, in a folder of its own, so that no other change has it compiled again."""
