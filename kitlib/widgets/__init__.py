"""The workbench, the launch explorer and the debugger."""
