"""Shared by the peer programs, which run in separate environments and never import pcaserve."""

import argparse
from pathlib import Path

HOST = "127.0.0.1"
MAX_MESSAGE_BYTES = 2**30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--grpc-port", type=int)
    parser.add_argument("--models", type=Path, required=True)
    return parser.parse_args()
