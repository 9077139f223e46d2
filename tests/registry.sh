#!/usr/bin/env bash
# Apicurio Registry on loopback, for the tests of Avro, Protobuf and JSON Schema. It has Confluent's
# API, and keeps its schemas in memory. Needs Java 17 and Maven.
#
#   start    prints its URL as the last line
#   stop     also forgets the schemas
#   status   succeeds if it is running
set -euo pipefail
umask 077
APICURIO=2.3.1.Final
home=$(cd "$(dirname "$0")/.." && pwd)/.broker
app=$home/apicurio-$APICURIO
jar=$app/apicurio-registry-app-$APICURIO-runner.jar
run=$home/registry

install() {
    mkdir -p "$app.part"
    mvn -q -B dependency:copy -DoutputDirectory="$app.part" \
        -Dartifact="io.apicurio:apicurio-registry-app:$APICURIO:tar.gz:all" >&2
    tar -xzf "$app.part"/*.tar.gz -C "$app.part"
    rm "$app.part"/*.tar.gz
    mv "$app.part" "$app"
}

# By its command line too, since the number may have gone to another process.
running() {
    [[ -f $run/pid && $(ps -ww -o args= -p "$(<"$run/pid")") == *"$jar"* ]]
}

launch() {
    rm -rf "$run" && mkdir -p "$run" && cd "$run"
    port=$(python3 -c "import socket; print(socket.create_server(('127.0.0.1', 0)).getsockname()[1])")
    nohup java -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dquarkus.http.host=127.0.0.1 \
        -Dquarkus.http.port="$port" -jar "$jar" >log 2>&1 </dev/null &
    echo $! >pid
    echo "http://127.0.0.1:$port/apis/ccompat/v6" >url
    for _ in $(seq 600); do
        sleep 0.2
        grep -q "Listening on" log && return
        running || break
    done
    tail -n 30 log >&2
    halt
    exit 1
}

halt() {
    running && kill -9 "$(<"$run/pid")"
    rm -rf "$run"
}

case ${1:-} in
start)
    [[ -d $app ]] || install
    running || launch
    cat "$run/url"
    ;;
status) running ;;
stop) halt ;;
*) echo "usage: $0 start|stop|status" >&2 && exit 2 ;;
esac
