version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The service is `Coordinator`, and its calls return jobs and events as they are.
    - SERVICE_SUFFIX
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
  ignore:
    - proto/grpc # Its names are gRPC's.
  ignore_only:
    # Severities read ERROR, WARNING and NOTE in JSON.
    ENUM_VALUE_PREFIX:
      - proto/ballast/v1/plan.proto
