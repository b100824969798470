"""(state, input, time) in, (changes, records) out. No I/O, clock or randomness."""
