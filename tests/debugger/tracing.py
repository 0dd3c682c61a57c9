"""What the debugger's tests ask of a trace."""

import inspect


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(getattr(kernel, "py_func", None) or kernel.fn)
    return next(number for number, line in enumerate(lines, first) if text in line)


def assigned(trace, name):
    return trace.steps.query("event == 'assign' and name == @name")["value"].tolist()


def loads(steps):
    return {tuple(row) for row in steps.query("event == 'load'")[["name", "element", "value"]].itertuples(index=False)}


def elements(steps, name):
    return {element for loaded, element, _ in loads(steps) if loaded == name}


def stop(trace):
    return trace.steps.set_index("step").loc[trace.step]
