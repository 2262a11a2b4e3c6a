"""Tracks particles through a line of drifts with xtrack, and prints where they end."""

import json

import xobjects as xo
import xtrack as xt

context = xo.ContextPyopencl()
line = xt.Line(elements=[xt.Drift(length=1.0 + number) for number in range(5)])
line.build_tracker(_context=context)
particles = xt.Particles(
    p0c=7e12, x=[0, 1e-3, 2e-3], px=[1e-5, 0, -1e-5], py=[0, 2e-5, 3e-5], _context=context
)
line.track(particles, num_turns=10)
ends = [getattr(particles, name).get().tolist() for name in ("x", "y", "zeta", "s")]
print(json.dumps({"answer": json.dumps(ends)}))
