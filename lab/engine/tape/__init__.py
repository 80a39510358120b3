"""From a recording to a tape: operators are lowered to instructions, which are optimised, laid out and replayed."""
