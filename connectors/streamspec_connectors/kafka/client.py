"""Read connection settings from a file and the environment, and open clients with them."""

import json
import logging
import os
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from streamspec.errors import BadSource, Unreachable
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.schemas import settings as registry_settings
from streamspec_connectors.schemas.registry import SchemaRegistry

try:
    from kafka import KafkaConsumer
    from kafka.errors import KafkaError
except ImportError:
    raise BadSource("Kafka needs streamspec's kafka extra: pip install '.[kafka]'") from None

ENVIRONMENT_PREFIX = "STREAMSPEC_KAFKA_"
REGISTRY_PREFIX = registry_settings.PREFIX
SETTING_TYPES: dict[str, type] = {
    "ssl_check_hostname": bool,
    "bootstrap_timeout_ms": int,
    "request_timeout_ms": int,
    "client_id": str,
    "security_protocol": str,
    "proxy_url": str,
    "sasl_mechanism": str,
    "ssl_cafile": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "sasl_plain_username": str,
    "sasl_plain_password": str,
    "sasl_kerberos_name": str,
    "sasl_kerberos_service_name": str,
    "sasl_kerberos_domain_name": str,
    "ssl_context": object,
    "sasl_oauth_token_provider": object,
    **{REGISTRY_PREFIX + name: kind for name, kind in registry_settings.SETTING_TYPES.items()},
}
"""The settings that a user may give: kafka-python's, and the Schema Registry's."""
SECURITY_PREFIXES = ("sasl_", "ssl_", "security_", f"{REGISTRY_PREFIX}ssl_")
MECHANISM_PACKAGES = {"GSSAPI": "gssapi", "AWS_MSK_IAM": "botocore"}
PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
SETTING_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": (*PASSWORD_MECHANISMS, "GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"),
}
DEFAULT_SETTINGS: dict[str, object] = {"client_id": "streamspec", "bootstrap_timeout_ms": 10_000}
CONSUMER_SETTINGS = {
    "auto_offset_reset": "none",
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "metrics_enabled": False,
}

Client = TypeVar("Client")


class Connector:
    """Opens Kafka clients with the user's settings.

    `config` is a TOML file or a mapping, and environment variables override it. The settings may
    be secrets, so no message here quotes a value.
    """

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, object] | None = None) -> None:
        given = dict(config) if isinstance(config, Mapping) else _read_file(config)
        given |= _read_environment()
        self._settings = DEFAULT_SETTINGS | _security_defaults(given) | given
        _check_settings(self._settings)
        _check_mechanism(self._settings)
        self._registry_settings = {
            name.removeprefix(REGISTRY_PREFIX): self._settings.pop(name)
            for name in given
            if name.startswith(REGISTRY_PREFIX)
        }
        if given:  # kafka-python's debug log has its settings and every byte that it sends
            logger = logging.getLogger("kafka")
            logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))

    def open_registry(self, url: str | None = None) -> SchemaRegistry | None:
        """Return a client of the Schema Registry at `url`, or else of any in the settings."""
        settings = self._registry_settings | ({"url": url} if url else {})
        return SchemaRegistry(settings) if "url" in settings else None

    def open_consumer(self, address: Address, **settings: object) -> KafkaConsumer:
        """Connect a consumer that reads committed records and never moves an offset by itself."""
        consumer = self.open(KafkaConsumer, address, **CONSUMER_SETTINGS | settings)
        # kafka-python 3.0 does not pass this setting on, and would recreate a deleted topic.
        consumer._cluster.config["allow_auto_create_topics"] = False
        return consumer

    def open(
        self, client_class: Callable[..., Client], address: Address, **settings: object
    ) -> Client:
        """Connect a client, or raise `Unreachable` with the cause that kafka-python only logs."""
        logged, logger = _FirstErrorHandler(), logging.getLogger("kafka.net.manager")
        logger.addHandler(logged)
        try:
            return client_class(
                bootstrap_servers=address.servers,
                reconnect_backoff_max_ms=2000,
                **self._settings | settings,
            )
        except KafkaError as error:
            cause = str(logged.error or error)
            if "disconnected" in cause:
                cause += ". Check its TLS and SASL settings and password"
            raise Unreachable(f"cannot connect to {address}: {cause}") from None
        finally:
            logger.removeHandler(logged)


class _FirstErrorHandler(logging.Handler):
    """Keeps the first exception that is an argument of a log message."""

    error: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        errors = (argument for argument in record.args or () if isinstance(argument, Exception))
        self.error = self.error or next(errors, None)


def _read_file(path: str | os.PathLike[str] | None) -> dict[str, object]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig")) if path else {}
    except ValueError as error:
        # Only the line and column are taken from the error, whose text may quote a secret.
        _, has_location, location = str(error).rpartition("(at ")
        where = location.removesuffix(")") if has_location else "not UTF-8"
        raise ValueError(f'{path} must be TOML, as in name = "value" ({where})') from None


def _read_environment() -> dict[str, object]:
    """Read the settings from variables such as STREAMSPEC_KAFKA_SSL_CAFILE.

    Unknown names are ignored, since Kubernetes defines such variables for a service called
    streamspec-kafka. A misspelt security setting is kept, however, so that it is refused.
    """
    given: dict[str, object] = {}
    for variable, text in os.environ.items():
        name = variable.removeprefix(ENVIRONMENT_PREFIX).lower()
        is_setting = name in SETTING_TYPES or name.startswith(SECURITY_PREFIXES)
        if variable.startswith(ENVIRONMENT_PREFIX) and is_setting and text:
            given[name] = text
            if SETTING_TYPES.get(name) is not str:
                with suppress(ValueError):  # the text remains, and fails the check of its type
                    given[name] = json.loads(text.lower())
    return given


def _security_defaults(given: Mapping[str, object]) -> dict[str, object]:
    """Let credentials turn TLS on, so that a forgotten line never sends a password in the clear."""
    if any(name.startswith("sasl_") for name in given):
        return {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}
    if any(name.startswith("ssl_") for name in given):
        return {"security_protocol": "SSL"}
    return {"security_protocol": "PLAINTEXT"}


def _check_mechanism(settings: Mapping[str, object]) -> None:
    """Name a package that the login needs, which kafka-python would report as a timeout."""
    mechanism = str(settings.get("sasl_mechanism"))
    if mechanism not in MECHANISM_PACKAGES or "SASL" not in str(settings["security_protocol"]):
        return
    package = MECHANISM_PACKAGES[mechanism]
    if not find_spec(package):
        raise BadSource(f"a login with {mechanism} needs a package: pip install {package}")


def _check_settings(settings: Mapping[str, object]) -> None:
    for name, value in settings.items():
        if name not in SETTING_TYPES:
            raise ValueError(f"there is no Kafka setting {name!r}, only {', '.join(SETTING_TYPES)}")
        if not isinstance(value, SETTING_TYPES[name]):
            raise ValueError(f"the Kafka setting {name} must be a {SETTING_TYPES[name].__name__}")
        choices = SETTING_CHOICES.get(name)
        if choices and value not in choices:
            raise ValueError(f"the Kafka setting {name} must be one of {', '.join(choices)}")
        if name.endswith("file") and not os.access(str(value), os.R_OK):
            raise ValueError(f"the Kafka setting {name} names no file that can be read")
    uses_sasl = settings["security_protocol"] in ("SASL_PLAINTEXT", "SASL_SSL")
    if uses_sasl and settings.get("sasl_mechanism", "PLAIN") in PASSWORD_MECHANISMS:
        for name in ("sasl_plain_password", "sasl_plain_username"):
            if name not in settings:
                raise ValueError(f"the Kafka setting {name} is missing")
