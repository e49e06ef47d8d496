"""Native runtimes, each run in a child process that may crash."""
