"""Results in memory and on disk, whole or in part. Nothing here runs a learner."""
