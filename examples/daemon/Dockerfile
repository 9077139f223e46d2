FROM python:3.11-slim
WORKDIR /source
COPY pyproject.toml README.md ./
COPY streamspec streamspec
COPY connectors connectors
RUN pip install --no-cache-dir ".[kafka,serve]" \
    && useradd --create-home streamspec \
    && install -d -o streamspec /data/state /data/export
USER streamspec
WORKDIR /data
