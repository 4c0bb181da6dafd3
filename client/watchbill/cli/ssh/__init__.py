"""The SSH tunnel of `watchbill connect`. It uses the system's ssh, and its ControlMaster."""
