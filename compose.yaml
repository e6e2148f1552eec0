# Three nodes, on this machine's ports 5672-5674 and 15672-15674. docs/installing.md says how to start them.
x-node: &node
  build: .
  restart: unless-stopped
  environment:
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${LEBRE_PASSWORD:?set it in .env}
  secrets: [cluster]
  entrypoint:
    - lebre
    - serve
    - --data-dir=/var/lib/lebre
    - --amqp=0.0.0.0:5672
    - --http=0.0.0.0:15672
    - --cluster-listen=0.0.0.0:25672
    - --cluster-secret-file=/run/secrets/cluster
    - --peers=a=a:25672,b=b:25672,c=c:25672

services:
  a:
    <<: *node
    command: [--node=a]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["a:/var/lib/lebre"]
  b:
    <<: *node
    command: [--node=b]
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["b:/var/lib/lebre"]
  c:
    <<: *node
    command: [--node=c]
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["c:/var/lib/lebre"]

volumes: { a: {}, b: {}, c: {} }

secrets:
  cluster:
    environment: LEBRE_SECRET
