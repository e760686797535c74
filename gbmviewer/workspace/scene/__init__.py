"""The 3D view. VTK renders in a subprocess, since it crashes without usable OpenGL."""
