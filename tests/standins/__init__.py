"""Stand-in bases, real wheels and environments, which the tests, benchmarks and demo share."""
