"""Results as pictures: `svg` draws, `charts` and `gantt` decide what, and `page` binds them.

The page and each chart stand alone, with no script, font or image from elsewhere. May import model
and the rest of the simulator.
"""
