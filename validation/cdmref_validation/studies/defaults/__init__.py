"""cdmref's default fit, test, selection rule and intervals, put to the proof."""
