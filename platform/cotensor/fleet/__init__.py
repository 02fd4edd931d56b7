"""Workers and verifiers as Celery processes.

The ledger's board holds each job, its holder and its tries. A Celery message carries only a job's id, so one that is
lost is sent again, and one that is repeated does nothing.

- `needs` says what a job needs and a slot offers; `broker` is Celery; `roster` lists the living slots.
- On the server, `dispatch` posts the jobs and waits for them.
- On a worker's machine, `survey` finds what it can do, and `supervisor` keeps a process for each `slot`, which does its
  `duty`.
"""
