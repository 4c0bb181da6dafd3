import gc
import os
import sys

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a user's grpc.py or queue.py may be.
    if os.path.dirname(os.path.dirname(os.path.dirname(__file__))) != sys.path[0] == os.getcwd():
        del sys.path[0]

    gc.disable()  # Until all is imported, which makes no garbage.

    from watchbill.runner.main import main

    try:
        exit_code = main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        exit_code = 1
    # gRPC's threads are still running, and there is nothing left to flush or finalize.
    os._exit(exit_code)
