"""Is a ready supervisor until it ends: register.py ETCD_HOST:PORT APP ADDRESS"""

import json
import sys
import time

import etcd3

TTL = 5

endpoint, app, address = sys.argv[1:]
host, port = endpoint.rsplit(":", 1)
etcd = etcd3.client(host, port)
key = f"watchbill/members/{app}/supervisor/ready/{address}"

while True:
    lease = etcd.lease(TTL)
    etcd.put(key, json.dumps({"Addr": address}), lease=lease)
    # A lease that has ended, as after a long pause, answers with a TTL of 0.
    while lease.refresh()[0].TTL > 0:
        time.sleep(TTL / 3)
