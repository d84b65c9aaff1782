# It needs the released version installed, so it runs only when it is named on the command line.
collect_ignore = ["side_by_side"]
