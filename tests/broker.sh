#!/usr/bin/env bash
# Apache Kafka on loopback, for the tests and benchmarks. Needs Java 17 and Maven.
#
#   start [NODE]    prints HOST:PORT as its last line
#   stop            stops every node, and deletes the topics
#   pause [NODE]    stops it and keeps the topics and ports, for the next start
#   kill [NODE]     the same with SIGKILL
#   status [NODE]   succeeds if it is running
#   connector VERSION   prints the folder of the jars with which that Spark reads Kafka
#
# Node 1, the default, is a broker and the controller. Nodes 2 and up are brokers that join it.
# BROKER_RUN names the folder of another cluster, for tests that disturb theirs.
set -euo pipefail
umask 077
KAFKA=4.4.0
home=$(cd "$(dirname "$0")/.." && pwd)/.broker
jars=$home/kafka-$KAFKA
cluster=${BROKER_RUN:-$home/run}
node=${2:-1}
run=$cluster
[[ $node == 1 ]] || run=$cluster/node-$node
DEPENDENCY='<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>'

# Into the folder $1, the packages that follow it as GROUP:NAME:VERSION, and all that they need.
resolve() {
    [[ -d $1 ]] && return
    mkdir -p "$home"
    cat >"$1.xml" <<EOF
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamspec</groupId><artifactId>broker</artifactId><version>0</version>
  <dependencies>
$(IFS=:; for package in "${@:2}"; do printf "$DEPENDENCY" $package; done)
  </dependencies>
</project>
EOF
    mvn -q -B -f "$1.xml" dependency:copy-dependencies -DoutputDirectory="$1.part" >&2
    mv "$1.part" "$1"
}

# Beside the plain listener there is one with TLS and SASL, whose secrets are made here.
configure() {
    rm -rf "$run" && mkdir -p "$run"
    read -r plain secure controller password < <(python3 -c "
import secrets, socket
held = [socket.create_server(('127.0.0.1', 0)) for _ in range(3)]
print(*(each.getsockname()[1] for each in held), secrets.token_hex(12))")
    store=(-keystore "$run/keys.p12" -storepass "$password" -alias broker)
    keytool -genkeypair "${store[@]}" -keyalg EC -dname CN=localhost -ext san=ip:127.0.0.1 \
        -ext bc:c -ext ku:c=digitalSignature,keyCertSign -validity 365 2>"$run/log"
    keytool -exportcert "${store[@]}" -rfc >"$run/ca.pem"
    cat >"$run/server.properties" <<EOF
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=127.0.0.1:$controller
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$plain,SASL_SSL://127.0.0.1:$secure,CONTROLLER://127.0.0.1:$controller
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
ssl.keystore.location=$run/keys.p12
ssl.keystore.password=$password
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_tester="$password";
log.dirs=$run/data
log.cleaner.backoff.ms=200
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
EOF
    python3 -c 'import secrets; print("A" + secrets.token_hex(10) + "A")' >"$run/id"
    format --standalone --add-scram "SCRAM-SHA-512=[name=tester,password=$password]"
    echo "$password" >"$run/password"
    echo "127.0.0.1:$secure" >"$run/secure-address"
    echo "127.0.0.1:$plain" >"$run/address"
}

configure_further_node() {
    mkdir -p "$run"
    plain=$(python3 -c "import socket; print(socket.create_server(('127.0.0.1', 0)).getsockname()[1])")
    grep -E '^(controller|offsets|transaction)\.' "$cluster/server.properties" >"$run/server.properties"
    cat >>"$run/server.properties" <<EOF
process.roles=broker
node.id=$node
listeners=PLAINTEXT://127.0.0.1:$plain
log.dirs=$run/data
log.cleaner.dedupe.buffer.size=2097152
broker.heartbeat.interval.ms=300
EOF
    format
    echo "127.0.0.1:$plain" >"$run/address"
}

format() {
    java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$jars/*" kafka.tools.StorageTool format \
        -c "$run/server.properties" -t "$(<"$cluster/id")" "$@" >"$run/log" 2>&1
}

# By its command line too, since the number may have gone to another process.
running() {
    [[ -f $run/pid && $(ps -ww -o args= -p "$(<"$run/pid")") == *"$run/server.properties"* ]]
}

launch() {
    nohup java "-Xmx$((node == 1 ? 512 : 256))m" -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$jars/*" \
        kafka.Kafka "$run/server.properties" >"$run/log" 2>&1 </dev/null &
    echo $! >"$run/pid"
    for _ in $(seq 600); do
        sleep 0.2
        grep -q "Kafka Server started" "$run/log" && return
        running || break
    done
    tail -n 30 "$run/log" >&2
    halt
    exit 1
}

halt() {
    running && kill "-${1:-TERM}" "$(<"$run/pid")"
    for _ in $(seq 150); do running && sleep 0.2 || break; done
    running && kill -9 "$(<"$run/pid")"
    rm -f "$run/pid"
}

case ${1:-} in
start)
    resolve "$jars" "org.apache.kafka:kafka_2.13:$KAFKA" org.slf4j:slf4j-simple:1.7.36
    if [[ ! -f $run/address ]]; then
        if ((node == 1)); then configure; else configure_further_node; fi
    fi
    running || launch
    cat "$run/address"
    ;;
connector)
    resolve "$home/spark-$2" "org.apache.spark:spark-sql-kafka-0-10_2.13:$2"
    echo "$home/spark-$2"
    ;;
pause) halt ;;
kill) halt KILL ;;
status) running ;;
stop)
    for run in "$cluster"/node-* "$cluster"; do halt KILL; done
    rm -rf "$cluster"
    ;;
*) echo "usage: $0 start|pause|kill|status [NODE] | stop | connector VERSION" >&2 && exit 2 ;;
esac
