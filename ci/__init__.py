"""What the workflows, .ci/run and the tests share."""
