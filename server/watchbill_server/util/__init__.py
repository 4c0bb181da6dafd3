"""Tasks, timers, files and memory limits, with nothing particular to watchbill."""
