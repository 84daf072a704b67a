# A context for bash: an interactive shell, whose prompt says that a call has ended. See call.py.
# shellcheck shell=bash

caisson_done() {
    local status=$?
    if [ $status != 0 ]; then
        printf '{"type":"error","name":"ExitStatus","value":"%s","traceback":""}\n' $status
    fi
    echo '{"type":"done"}'
} >&"$caisson_events"

caisson_events=${CAISSON_EVENTS:?}
unset CAISSON_EVENTS HISTFILE
set +m +o history +o histexpand
PS1='' PS2='' PROMPT_COMMAND=caisson_done
