# serve.sh REQUESTS. Only the requests are measured.
set -e
# Debian's server is this program under another name. Its own package would start one on the host.
ln -sf /usr/bin/redis-check-rdb /tmp/redis-server
/tmp/redis-server --bind 127.0.0.1 --save '' >/dev/null &
until redis-cli ping >/dev/null 2>&1; do sleep 0.01; done
m5 workbegin
# With more than one client, how many requests share a switch would depend on the timing.
redis-benchmark -q -c 1 -n "$1" -t set,get,incr,lpush,sadd >/dev/null
m5 workend
redis-cli get counter:__rand_int__
redis-cli llen mylist
redis-cli shutdown nosave
wait
