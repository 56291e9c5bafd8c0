# From the repository's root: docker build -f deploy/Dockerfile -t bizbuddy .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/bizbuddy
RUN /opt/bizbuddy/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
# Git reads the config repository, and libseccomp confines plugins.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git libseccomp2 openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/bizbuddy bizbuddy \
    && install --directory --owner bizbuddy --group bizbuddy --mode 700 /var/lib/bizbuddy
COPY --from=build /opt/bizbuddy /opt/bizbuddy
ENV PATH=/opt/bizbuddy/bin:$PATH BIZBUDDY_HOME=/var/lib/bizbuddy
USER 10001:10001
WORKDIR /var/lib/bizbuddy
VOLUME /var/lib/bizbuddy
EXPOSE 8000
ENTRYPOINT ["bizbuddy"]
CMD ["serve", "--bind", "0.0.0.0:8000"]
