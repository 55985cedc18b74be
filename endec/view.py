"""Show images and their predictions in a browser: `python -m endec.view [PATH...] [--model RUN]`."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

from endec.cli.process import run_command
from endec.cli.view_parser import DEFAULT_PORT, create_view_parser
from endec.errors import EndecError, InvalidValueError, import_extra
from endec.runtime import console

_LOOPBACK_ADDRESS = "127.0.0.1"
_ANY_FREE_PORT = 0
_SHUTDOWN_TIMEOUT_SECONDS = 1
_TERMINATION_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


def _create_listener(port: int | None) -> socket.socket:
    """Listen on `port` of the loopback interface. None selects `DEFAULT_PORT`, or a free port if that is in use."""
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((_LOOPBACK_ADDRESS, DEFAULT_PORT))
    try:
        return socket.create_server((_LOOPBACK_ADDRESS, port or _ANY_FREE_PORT))
    except (OSError, OverflowError) as error:
        raise EndecError(f"Cannot listen on port {port} ({error}). Choose another --port.") from error


def _open_browser(url: str) -> None:
    """Open `url` in the background, except on a headless system, where `webbrowser` would start a text browser."""
    if sys.platform != "linux" or any(name in os.environ for name in _DESKTOP_VARIABLES):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


@contextlib.contextmanager
def _handle_termination_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` within the block for each termination signal that is not ignored, as under nohup."""
    signal_numbers = [getattr(signal, name) for name in _TERMINATION_SIGNAL_NAMES if hasattr(signal, name)]
    with contextlib.ExitStack() as stack:
        for signal_number in signal_numbers:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                previous_handler = signal.signal(signal_number, handler)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield


def _run_view(argv: list[str]) -> None:
    """Serve the viewer until the process receives a termination signal."""
    arguments = create_view_parser().parse_intermixed_args(argv)
    if arguments.limit < 1:
        raise InvalidValueError(f"--limit must be at least 1 MB, got {arguments.limit}.")
    uvicorn = import_extra("uvicorn", "view")
    import_extra("starlette", "view")

    # These modules import torch and the `view` extra.
    from endec.inference.classifier import Classifier
    from endec.viewer.access_token import AccessTokenMiddleware
    from endec.viewer.server import create_app
    from endec.viewer.worker import InferenceWorker

    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_create_listener(arguments.port))
        classifier = Classifier.load(arguments.model, device=arguments.device, allow_import=arguments.allow_import)
        upload_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="endec-view-")))
        worker = InferenceWorker(classifier)
        stack.callback(worker.shutdown)
        app = AccessTokenMiddleware(create_app(worker, upload_directory, arguments.limit))
        server_config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(server_config)
        # Every signal, also that of a closed terminal, must unwind this stack, so that the uploads are deleted.
        stack.enter_context(_handle_termination_signals(server.handle_exit))

        worker.warm_up()
        if arguments.paths:
            worker.enqueue_paths(arguments.paths)
        _, port = listener.getsockname()
        origin = f"http://{_LOOPBACK_ADDRESS}:{port}"
        console.stdout.print(f"Serving the viewer at {origin}{app.page_path} until you press Ctrl+C.")
        if not arguments.no_browser:
            _open_browser(origin + app.launch_path)
        server.run(sockets=[listener])


def main(argv: list[str] | None = None) -> int:
    """Run the `view` command on `argv`, by default the process's arguments, and return its exit status."""
    return run_command(_run_view, argv)


if __name__ == "__main__":
    sys.exit(main())
