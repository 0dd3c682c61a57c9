"""Native code that schedules a launch's threads."""
