"""Where commands put their files, and which files they may replace."""
