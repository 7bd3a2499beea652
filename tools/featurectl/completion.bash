# Bash completion for featurectl.

_featurectl_options() {
    local fetch='--name --include --exclude --from-list --ttl --shard --shard-by --rate --no-wait --dry-run'
    case $1 in
    warm) echo "$fetch --pin --to" ;;
    pin) echo "$fetch" ;;
    evict) echo --all --force --disk ;;
    status) echo --watch ;;
    doctor) echo --ranks ;;
    run) echo --data --pin --check --any-reader ;;
    '') echo --version ;;
    esac
    echo --socket --json --help
}

# Adds the names of datasets that start with $1. Its other arguments go to featurectl.
_featurectl_datasets() {
    local prefix=$1 name
    shift
    while IFS= read -r name; do
        [[ $name == "$prefix"* ]] && COMPREPLY+=("$name")
    done < <(timeout 2 "$@" status --json 2>/dev/null |
        sed -n '/^  "datasets": \[$/,/^  \]/s|^      "name": "\([^/\\][^\\]*\)",\{0,1\}$|\1|p')
}

_featurectl() {
    local verbs='warm cancel pin unpin evict refresh status ls clients info verify doctor run stop'
    local current=$2 previous=$3 verb='' i
    local -a daemon=("$1")

    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        --socket)
            [[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))
            daemon+=(--socket "${COMP_WORDS[++i]}")
            ;;
        --)
            if [[ $verb == run ]] && ((i + 1 == COMP_CWORD)); then
                mapfile -t COMPREPLY < <(compgen -c -- "$current")
            else
                mapfile -t COMPREPLY < <(compgen -f -- "$current")
            fi
            return
            ;;
        -* | help) ;;
        *) verb=${verb:-${COMP_WORDS[i]}} ;;
        esac
    done

    case $verb:$previous:$current in
    *:--name:* | *:--ttl:* | *:--shard:* | *:--rate:* | *:--ranks:* | *:--include:* | *:--exclude:*) ;;
    *:--shard-by:*) mapfile -t COMPREPLY < <(compgen -W 'prefix stem folder' -- "$current") ;;
    *:--to:*) mapfile -t COMPREPLY < <(compgen -W 'ram disk' -- "$current") ;;
    *:--socket:* | *:--from-list:*) mapfile -t COMPREPLY < <(compgen -f -- "$current") ;;
    *:*:-*) mapfile -t COMPREPLY < <(compgen -W "$(_featurectl_options "$verb")" -- "$current") ;;
    :*) mapfile -t COMPREPLY < <(compgen -W "$verbs" -- "$current") ;;
    status:* | clients:* | stop:*) ;;
    warm:* | info:* | doctor:* | run:*) mapfile -t COMPREPLY < <(compgen -f -- "$current") ;;
    *)
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
        _featurectl_datasets "$current" "${daemon[@]}"
        ;;
    esac
}

# "filenames" makes the shell quote whatever is inserted.
complete -o filenames -F _featurectl featurectl
