ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils ca-certificates curl
WORKDIR /src
COPY . .
RUN scripts/install /opt/ballast

FROM ${BASE}
RUN groupadd --gid 65532 ballast && useradd --uid 65532 --gid 65532 --create-home ballast
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /opt/ballast /opt/ballast
ENV PATH=/opt/ballast/bin:$PATH
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /home/ballast
ENTRYPOINT ["ballast"]
CMD ["--help"]
