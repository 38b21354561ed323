"""Writes and reads keys with redis-py, in the mode that is named. The environment is the connection Secret."""
import sys
from os import environ as env

import redis

mode, host, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
options = dict(username=env["username"], password=env["password"], socket_timeout=5, decode_responses=True)

if mode == "cluster":
    client = redis.RedisCluster(host=host, port=port, **options)
elif mode == "sentinel":
    sentinels = redis.Sentinel([(host, port)], sentinel_kwargs=dict(password=env["sentinelPassword"], socket_timeout=5))
    client = sentinels.master_for(env["sentinelGroup"], **options)
    assert sentinels.slave_for(env["sentinelGroup"], **options).info("replication")["role"] == "slave"
else:
    client = redis.Redis(host=host, port=port, **options)

for number in range(100):
    key = f"python:{number}"
    client.set(key, key)
    assert client.get(key) == key, key
