"""Tells every process of Ray's its address. Each environment imports this at start-up.

Ray would find it by connecting a socket to a public DNS server. Its agents do so even when they
have `--node-ip-address`, and Ray's own switch for that also forbids workers.
"""

import sys
from importlib.machinery import PathFinder

LOGIN_IP = "10.88.0.1"


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._private.services":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            assert module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: LOGIN_IP

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, _Finder)
