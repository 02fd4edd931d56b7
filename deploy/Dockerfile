# One image for the server, the workers and the verifier, so that all have the same tools.
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends g++ make opensta verilator \
    && rm -rf /var/lib/apt/lists/*

# Set it to [cuda] for machines with a GPU.
ARG EXTRAS=""
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS}" && rm -rf /source

ENV COTENSOR_HOME=/var/lib/cotensor
RUN useradd --create-home cotensor && install -d -o cotensor -g cotensor $COTENSOR_HOME $COTENSOR_HOME/trusted
USER cotensor
ENTRYPOINT ["cotensor"]
