// The monitor's map of where each routed expert is.
import {$, element} from './dom.js';
import * as format from './format.js';

// In the order of their numbers in the map.
const TIERS = [
  {key: 'vram', name: 'VRAM'},
  {key: 'ram', name: 'RAM'},
  {key: 'disk', name: 'Disk'},
];
const ROW_HEIGHT = 0.8;  // of a layer's room

/** A hexadecimal digit holds the tiers of two experts. */
function tiersOf(digits, count) {
  const pairs = [...digits].map((digit) => parseInt(digit, 16));
  return pairs.flatMap((pair) => [pair >> 2, pair & 3]).slice(0, count);
}

/** For each tier, a path with a box around every run of its experts. */
function outlines({layers, per_layer: perLayer}) {
  const paths = TIERS.map(() => '');
  layers.forEach((digits, layer) => {
    const tiers = tiersOf(digits, perLayer);
    for (let first = 0, end = 1; first < perLayer; end++) {
      if (tiers[end] === tiers[first]) continue;
      paths[tiers[first]] += `M${first} ${layer}H${end}v${ROW_HEIGHT}H${first}z`;
      first = end;
    }
  });
  return paths;
}

function drawMap(experts) {
  const {layers, per_layer: perLayer} = experts;
  const map = $('#expert-map svg');
  map.setAttribute('viewBox', `0 0 ${perLayer} ${layers.length - 1 + ROW_HEIGHT}`);
  map.style.setProperty('--layers', layers.length);
  outlines(experts).forEach((path, tier) => map.children[tier].setAttribute('d', path));
  const counts = TIERS.map(({key, name}) => `${name} ${format.number(experts[key].experts)}`);
  const size = `${format.count(layers.length, 'layer')} of ${format.count(perLayer, 'expert')}`;
  map.setAttribute('aria-label', `A map of ${size}: ${counts.join(', ')}`);
  $('#last-layer').textContent = layers.length - 1;
  $('#last-expert').textContent = perLayer - 1;
}

function drawShares(experts) {
  const all = experts.layers.length * experts.per_layer;
  $('#experts .legend').replaceChildren(...TIERS.map(({key, name}) => {
    const {experts: count, bytes} = experts[key];
    const share = element('b', {}, format.percent(count, all));
    return element(
        'li', {className: key}, `${name} `, share, count > 0 && ` ${format.bytes(bytes)}`);
  }));
}

/** `before` is the traffic of the last reply, if that had any. */
function hitRates(traffic, before) {
  const rate = (hits, misses, when) => hits + misses > 0 &&
      element('span', {}, element('b', {}, format.percent(hits, hits + misses)), ` ${when}`);
  if (!traffic?.rounds) return [];
  const now = before && rate(traffic.hits - before.hits, traffic.misses - before.misses, 'now, ');
  return ['Hit rate ', now, rate(traffic.hits, traffic.misses, 'since loading')].filter(Boolean);
}

function explain({traffic, vram}) {
  if (!traffic) {
    return vram.experts > 0 ?
        'The card holds all experts, so none is ever missed.' :
        'The CPU reads experts from the model’s file. What the system has cached of it is in RAM.';
  }
  if (!traffic.rounds) return 'An expert that VRAM lacks is fetched, or computed by the CPU.';
  const each = (bytes) => format.bytes(bytes / traffic.rounds);
  return `In an average round, the card fetches ${each(traffic.link_bytes)} of experts and the ` +
      `CPU computes ${each(traffic.cpu_bytes)}. Of both, ${
             each(traffic.disk_bytes)} come from disk.`;
}

/** Both are null for a model that is unloaded or has no routed experts. */
export function drawExperts(experts, before) {
  $('#experts').hidden = !experts;
  if (!experts) return;
  drawShares(experts);
  $('#hit-rate').replaceChildren(...hitRates(experts.traffic, before?.traffic));
  drawMap(experts);
  $('#experts .note').textContent = explain(experts);
}
