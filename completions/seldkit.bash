# Made by `make manuals`; do not edit.
_seldkit() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} flags= words= files=1 word
  [[ $current == = ]] && current=
  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
  if ((COMP_CWORD == 1)); then
    flags='--help --version' words='synth check slice rotate augment convert extract train predict locate export score plot' files=
  else case ${COMP_WORDS[1]} in
    synth) flags='--out --events --match --interference --format --rooms --rooms-format --simulated --scenes --seconds --split --polyphony --moving --distractors --flaws --decay --outdoor --dry --wind --steady --snr --distance --seed --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --events) flags=; words='' ;;
        --match) flags=; words=''; files= ;;
        --interference) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --rooms) flags=; words='' ;;
        --rooms-format) flags=; words=''; files= ;;
        --simulated) flags=; words=''; files= ;;
        --scenes) flags=; words=''; files= ;;
        --seconds) flags=; words=''; files= ;;
        --split) flags=; words=''; files= ;;
        --polyphony) flags=; words=''; files= ;;
        --moving) flags=; words=''; files= ;;
        --distractors) flags=; words=''; files= ;;
        --flaws) flags=; words=''; files= ;;
        --decay) flags=; words=''; files= ;;
        --outdoor) flags=; words=''; files= ;;
        --dry) flags=; words=''; files= ;;
        --wind) flags=; words=''; files= ;;
        --steady) flags=; words=''; files= ;;
        --snr) flags=; words=''; files= ;;
        --seed) flags=; words=''; files= ;;
      esac ;;
    check) flags='--labels --format --layout --json --overwrite --help'
      case $previous in
        --labels) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    slice) flags='--out --labels --window --hop --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --labels) flags=; words='' ;;
        --window) flags=; words=''; files= ;;
        --hop) flags=; words=''; files= ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    rotate) flags='--out --transform --yaw --pitch --roll --labels --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --transform) flags=; words='0 1 2 3 4 5 6 7 all'; files= ;;
        --yaw) flags=; words=''; files= ;;
        --pitch) flags=; words=''; files= ;;
        --roll) flags=; words=''; files= ;;
        --labels) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    augment) flags='--out --rotate --spatial-mixup --gain --polarity --pitch --noise --lowpass --highpass --bandpass --bandstop --rae --time-mask --limit --set --variants --seed --labels --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --set) flags=; words=''; files= ;;
        --variants) flags=; words=''; files= ;;
        --seed) flags=; words=''; files= ;;
        --labels) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    convert) flags='--out --to --yaw --map --classes --labels --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --to) flags=; words=''; files= ;;
        --yaw) flags=; words=''; files= ;;
        --map) flags=; words='' ;;
        --classes) flags=; words='dcase2019 dcase2020 dcase2021 dcase2022 dcase2023 dcase2024 dcase2025 starss' ;;
        --labels) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    extract) flags='--out --labels --classes --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --labels) flags=; words='' ;;
        --classes) flags=; words='dcase2019 dcase2020 dcase2021 dcase2022 dcase2023 dcase2024 dcase2025 starss' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
    train) flags='--out --recipe --model --encoder --size --steps --minutes --batch-size --no-augment --set --init --resume --overwrite --background --train-folds --val-folds --classes --format --layout --seed --device --help'
      case $previous in
        --out) flags=; words='' ;;
        --recipe) flags=; words='crnn10-2022 default sseldnet-2021 sseldnet-2022' ;;
        --model) flags=; words='equinet sseldnet crnn10 sourcenet' ;;
        --encoder) flags=; words=''; files= ;;
        --size) flags=; words='small large'; files= ;;
        --steps) flags=; words=''; files= ;;
        --minutes) flags=; words=''; files= ;;
        --batch-size) flags=; words=''; files= ;;
        --set) flags=; words=''; files= ;;
        --init) flags=; words='' ;;
        --background) flags=; words='' ;;
        --train-folds) flags=; words=''; files= ;;
        --val-folds) flags=; words=''; files= ;;
        --classes) flags=; words='dcase2019 dcase2020 dcase2021 dcase2022 dcase2023 dcase2024 dcase2025 starss' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
        --seed) flags=; words=''; files= ;;
        --device) flags=; words='cpu cuda mps'; files= ;;
      esac ;;
    predict) flags='--out --format --edition --distance --events --threshold --live --latency --raw --with --model --tta --device --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --edition) flags=; words='2020 2021 2022 2023 2024 2025'; files= ;;
        --threshold) flags=; words=''; files= ;;
        --latency) flags=; words=''; files= ;;
        --raw) flags=; words=''; files= ;;
        --with) flags=; words='' ;;
        --model) flags=; words='equinet sseldnet crnn10 sourcenet' ;;
        --device) flags=; words='cpu cuda mps'; files= ;;
      esac ;;
    locate) flags='--out --format --labels --events --classify --map --encoder --threshold --device --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --labels) flags=; words='' ;;
        --map) flags=; words='' ;;
        --encoder) flags=; words=''; files= ;;
        --threshold) flags=; words=''; files= ;;
        --device) flags=; words='cpu cuda mps'; files= ;;
      esac ;;
    export) flags='--out --model --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --model) flags=; words='equinet sseldnet crnn10 sourcenet' ;;
      esac ;;
    score) flags='--edition --classes --average --threshold --missing --require-onscreen --drop-unknown-classes --pred-layout --ref-layout --intervals --against --seed --by --per-file --confusion --plot --map --ref-map --pred-classes --json --csv --overwrite --help'
      case $previous in
        --edition) flags=; words='2020 2021 2022 2023 2024 2025'; files= ;;
        --classes) flags=; words='dcase2019 dcase2020 dcase2021 dcase2022 dcase2023 dcase2024 dcase2025 starss' ;;
        --average) flags=; words='macro micro'; files= ;;
        --threshold) flags=; words=''; files= ;;
        --missing) flags=; words='skip empty'; files= ;;
        --pred-layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
        --ref-layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
        --against) flags=; words='' ;;
        --seed) flags=; words=''; files= ;;
        --by) flags=; words='class file overlap motion'; files= ;;
        --plot) flags=; words='' ;;
        --map) flags=; words='' ;;
        --ref-map) flags=; words='' ;;
        --pred-classes) flags=; words='' ;;
      esac ;;
    plot) flags='--out --labels --pred --classes --format --layout --overwrite --help'
      case $previous in
        --out) flags=; words='' ;;
        --labels) flags=; words='' ;;
        --pred) flags=; words='' ;;
        --classes) flags=; words='dcase2019 dcase2020 dcase2021 dcase2022 dcase2023 dcase2024 dcase2025 starss' ;;
        --format) flags=; words='foa mic mic+foa fuma n3d ambix stereo aformat respeaker4 respeaker6 em32' ;;
        --layout) flags=; words='polar cart polar_dist_cm polar_dist_m cart_dist_cm cart_dist_m stereo short short_20ms short_cart short_dist_cm short_dist_m'; files= ;;
      esac ;;
  esac fi
  [[ $current == -* ]] && words=$flags files=
  COMPREPLY=($(compgen -W "$words" -- "$current"))
  if [[ $files ]]; then
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -f -- "$current")
  fi
}
complete -o filenames -F _seldkit seldkit
