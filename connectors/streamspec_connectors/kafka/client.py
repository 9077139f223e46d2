"""Connection settings from a file and the environment, and clients made with them."""

import json
import logging
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamspec.errors import BadSource
from streamspec_connectors.kafka.address import Address

try:
    from kafka import KafkaConsumer
    from kafka.errors import KafkaError
except ImportError:
    raise BadSource("Kafka needs streamspec's kafka extra: pip install '.[kafka]'") from None

PREFIX = "STREAMSPEC_KAFKA_"
DEFAULTS = {"client_id": "streamspec", "bootstrap_timeout_ms": 10_000}
NAMES = {
    "ssl_check_hostname": bool,
    "bootstrap_timeout_ms": int,
    "request_timeout_ms": int,
    **dict.fromkeys(("client_id", "security_protocol", "proxy_url", "sasl_mechanism"), str),
    **{f"ssl_{name}": str for name in ("cafile", "certfile", "keyfile", "password")},
    **{f"sasl_plain_{name}": str for name in ("username", "password")},
    **{f"sasl_kerberos_{name}": str for name in ("name", "service_name", "domain_name")},
    **dict.fromkeys(("ssl_context", "sasl_oauth_token_provider"), object),
}
CONSUMING = {
    "auto_offset_reset": "none",
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "metrics_enabled": False,
}
WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": (*WITH_PASSWORD, "GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"),
}


class Connector:
    """Holds the secrets. No message here quotes a setting's value."""

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> None:
        given = dict(config if isinstance(config, Mapping) else _read(config)) | _environment()
        self._settings = DEFAULTS | _safest(given) | given
        _check(self._settings)
        if given:  # kafka-python's debug log has its settings and every byte that it sends
            logger = logging.getLogger("kafka")
            logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))

    def consumer(self, address: Address, **settings: Any) -> Any:
        consumer = self.open(KafkaConsumer, address, **CONSUMING | settings)
        # kafka-python 3.0 does not pass this setting on, and would bring a deleted topic back.
        consumer._cluster.config["allow_auto_create_topics"] = False
        return consumer

    def open(self, kind: Any, address: Address, **settings: Any) -> Any:
        """A connected client. kafka-python gives the cause of a failure only to its log."""
        causes, logger = _Causes(), logging.getLogger("kafka.net.manager")
        logger.addHandler(causes)
        try:
            return kind(
                bootstrap_servers=address.servers,
                reconnect_backoff_max_ms=2000,
                **self._settings | settings,
            )
        except KafkaError as error:
            cause = str(causes.first or error)
            hint = ". Check its TLS and SASL settings and password" * ("disconnected" in cause)
            raise BadSource(f"cannot connect to {address}: {cause}{hint}") from None
        finally:
            logger.removeHandler(causes)


class _Causes(logging.Handler):
    first: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        errors = (each for each in record.args or () if isinstance(each, Exception))
        self.first = self.first or next(errors, None)


def _read(path: str | os.PathLike[str] | None) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig")) if path else {}
    except ValueError as error:
        where = str(error).rpartition("(at ")[2] if "(at " in str(error) else "not UTF-8)"
        raise ValueError(f'{path} must be TOML, as in name = "value" ({where}') from None


def _environment() -> dict[str, Any]:
    """A misspelt security setting is kept, to be refused. Other strangers may be Kubernetes's."""
    given: dict[str, Any] = {}
    for variable, text in os.environ.items():
        name = variable.removeprefix(PREFIX).lower()
        is_ours = name in NAMES or name.startswith(("sasl_", "ssl_", "security_"))
        if variable.startswith(PREFIX) and is_ours and text:
            given[name] = text
            with suppress(ValueError):
                given[name] = text if NAMES.get(name) is str else json.loads(text.lower())
    return given


def _check(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name not in NAMES:
            raise ValueError(f"there is no Kafka setting {name!r}, only {', '.join(NAMES)}")
        if not isinstance(value, NAMES[name]):
            raise ValueError(f"the Kafka setting {name} must be a {NAMES[name].__name__}")
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"the Kafka setting {name} must be one of {', '.join(CHOICES[name])}")
        if name.endswith("file") and not os.access(str(value), os.R_OK):
            raise ValueError(f"the Kafka setting {name} names no file that can be read")
    uses_sasl = settings["security_protocol"].startswith("SASL")
    if uses_sasl and settings.get("sasl_mechanism", "PLAIN") in WITH_PASSWORD:
        for name in sorted({"sasl_plain_username", "sasl_plain_password"} - settings.keys()):
            raise ValueError(f"the Kafka setting {name} is missing")


def _safest(given: Mapping[str, Any]) -> dict[str, Any]:
    """Credentials turn TLS on, so that a forgotten line never sends a password in the clear."""
    if any(name.startswith("sasl_") for name in given):
        return {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}
    return {"security_protocol": "SSL" if any(n.startswith("ssl_") for n in given) else "PLAINTEXT"}
