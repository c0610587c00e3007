version: v2
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
  except:
    # To declare that a call may be repeated breaks no client.
    - RPC_SAME_IDEMPOTENCY_LEVEL
