"""The watchbill service. Only `drivers` and `testing` are meant to be imported by others."""
