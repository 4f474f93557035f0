"""Time by place in the program: operators, modules, source lines and the flame graph."""
