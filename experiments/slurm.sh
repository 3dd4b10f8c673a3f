#!/usr/bin/env bash
# Start a one-node Slurm on loopback, run two sweeps on it, and stop it.
# One job is sent the time-out signal, and must resume. Another trains with DDP.
# Run it as root, with Debian's slurm-wlm and munge installed. It touches no system configuration.
set -euo pipefail
home=$(mktemp -d)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
node=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=$node Default=YES MaxTime=INFINITE State=UP
CONF
# Slurm binds to the address that the host's name has, so that name must be a loopback one.
[[ $(getent ahostsv4 "$node" | head -1) == 127.* ]] || { echo "$node must resolve to a loopback address" >&2; exit 1; }

stop() {
  scancel --user=root || true
  for _ in $(seq 30); do [[ -z $(squeue -h) ]] && break; sleep 1; done # slurmd cannot stop while a job is ending
  kill $(jobs -pr)
  wait
  rm -r "$home"
}
trap stop EXIT
mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
  --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" 2>"$home/munge.log" &
sleep 1
slurmctld -D 2>"$home/slurmctld.log" &
slurmd -D 2>"$home/slurmd.log" &
for _ in $(seq 30); do [[ $(sinfo -h -o %T 2>/dev/null) == idle ]] && break; sleep 1; done

# The warning signal that Slurm sends before a time-out, as soon as the long job has a checkpoint.
(
  until compgen -G "$home/sweep/*epochs=150*/*.ckpt" >/dev/null; do sleep 0.5; done
  scancel --signal=USR2 "$(squeue -h -r -o %i | grep '_1$')"
) &

"${PYTHON:-.venv/bin/python}" -m hhsae_lightning -m data=planted data.rows=5000 model.epochs=3,150 'stages=[probes]' \
  trainer.checkpoint_seconds=1 threads=1 hydra/launcher=submitit_slurm hydra.launcher.max_num_timeout=2 \
  hydra.sweep.dir="$home/sweep" 2>&1 | grep -v -e sacct -e "accounting storage"
grep -rh "Resuming from" "$home/sweep/.submitit"

# DDP on one node: Slurm starts the processes, a task each. Started again, the sweep must skip the job in both.
for _ in 1 2; do
  GLOO_SOCKET_IFNAME=lo MASTER_ADDR=127.0.0.1 "${PYTHON:-.venv/bin/python}" -m hhsae_lightning -m data=planted \
    data.rows=5000 model.epochs=1 'stages=[]' trainer=ddp trainer.accelerator=cpu threads=1 \
    hydra/launcher=submitit_slurm hydra.launcher.tasks_per_node=2 \
    hydra.sweep.dir="$home/ddp" 2>&1 | grep -v -e sacct -e "accounting storage"
done
grep -rh "already finished" "$home/ddp/.submitit"
