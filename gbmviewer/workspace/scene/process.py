"""The client of the rendering subprocess."""

import multiprocessing
import os
from dataclasses import replace
from multiprocessing.connection import Connection

from gbmviewer.core.errors import GbmError
from gbmviewer.workspace.scene.messages import RenderRequest, RenderResponse

_RESPONSE_TIMEOUT_SECONDS = 60
NO_OPENGL_MESSAGE = (
    "The 3D view needs OpenGL 3.2, which could not be started here. "
    "Install or update the graphics driver, or Mesa. Everything else works without it."
)


def _serve_requests(connection: Connection) -> None:
    # Discard stderr, where VTK logs each OpenGL backend that it tries.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    from gbmviewer.workspace.scene.renderer import Renderer

    renderer = Renderer()
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        connection.send(renderer.draw(request))


class SceneProcess:
    """`draw` blocks, so call it from one job at a time. `stop` is thread-safe."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_requests, args=(child_connection,), daemon=True)
        self._process.start()
        child_connection.close()
        self._sent_keys: set[str] = set()

    def draw(self, request: RenderRequest) -> RenderResponse:
        parts = {key: None if key in self._sent_keys else part for key, part in request.parts.items()}
        self._sent_keys = set(parts)
        try:
            self._connection.send(replace(request, parts=parts))
            if not self._connection.poll(_RESPONSE_TIMEOUT_SECONDS):
                raise TimeoutError
            return self._connection.recv()
        except (EOFError, OSError) as error:
            raise GbmError(NO_OPENGL_MESSAGE) from error

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
