// The live view of the server.
import {get} from './api.js';
import {$, element, notify} from './dom.js';
import {drawExperts} from './experts.js';
import * as format from './format.js';

const POLL_MS = 1000;
const CHART_SECONDS = 60;
const MOST_ROWS = 8;
const STATES = {
  writing: 'Writing',
  reading: 'Reading',
  waiting: 'Waiting'
};

let speeds = [];  // {time, speed}, by the server's clock
let previous;     // the last reply

function written({ended, requests}) {
  return requests.reduce((sum, request) => sum + request.generated_tokens, ended.generated_tokens);
}

function recordSpeed(now) {
  const time = now.uptime_seconds;
  const seconds = time - previous?.uptime_seconds;
  if (seconds > 0 && seconds < CHART_SECONDS) {
    speeds.push({time, speed: Math.max(0, written(now) - written(previous)) / seconds});
    speeds = speeds.filter((point) => point.time >= time - CHART_SECONDS);
  } else {
    speeds = [];  // The server has restarted, or nobody was watching.
  }
}

/** `value` is falsy while there is nothing to measure. */
function drawFigure(selector, value, unit, note) {
  const card = $(selector);
  card.querySelector('.value').replaceChildren(value || '–', element('small', {}, value && unit));
  card.querySelector('.note').textContent = note;
}

function drawFigures({ended}) {
  const per = (tokens, seconds) => seconds > 0 && format.rate(tokens / seconds);
  const average = per(ended.generated_tokens, ended.decode_seconds);
  drawFigure(
      '#speed', speeds.length > 0 && format.rate(speeds.at(-1).speed), 'tokens/s',
      average ? `Request average: ${average}` : 'No answer has ended yet');
  drawFigure(
      '#reading', per(ended.read_tokens, ended.prompt_seconds), 'tokens/s',
      `${format.count(ended.read_tokens, 'token')} read`);
  const drawShare = (selector, part, whole) => {
    drawFigure(
        selector, whole > 0 && format.percent(part, whole), '',
        `${format.number(part)} of ${format.count(whole, 'token')}`);
  };
  drawShare('#drafts', ended.accepted_tokens, ended.drafted_tokens);
  drawShare('#reuse', ended.cached_tokens, ended.cached_tokens + ended.read_tokens);
}

function drawChart(time) {
  const peak = Math.max(10, ...speeds.map((point) => point.speed));
  const step = 2 * 10 ** Math.floor(Math.log10(peak / 2));
  const top = Math.ceil(peak / step) * step;
  const points = speeds.map((p) => [1 - (time - p.time) / CHART_SECONDS, 1 - p.speed / top]);
  const floor = points.length > 0 ? [[1, 1], [points[0][0], 1]] : [];
  $('#chart polyline').setAttribute('points', points.join(' '));
  $('#chart polygon').setAttribute('points', [...points, ...floor].join(' '));
  $('#chart-top').textContent = format.number(top);
  $('#chart-middle').textContent = format.number(top / 2);
}

/** A bar of [name, bytes] parts. */
function memoryBar(title, note, whole, parts) {
  const bar = element('div', {className: 'bar'});
  const legend = element('ul', {className: 'legend'});
  for (const [name, bytes] of parts) {
    bar.appendChild(element('span')).style.width = `${100 * bytes / (whole || 1)}%`;
    legend.append(element('li', {}, `${name} `, element('b', {}, format.bytes(bytes))));
  }
  return element('div', {}, element('h3', {}, title, element('span', {}, note)), bar, legend);
}

function drawMemory({device, loaded, memory}) {
  const planned = memory.weight_bytes + memory.working_bytes;
  const onDevice = [
    ['Weights', memory.weight_bytes - memory.expert_vram_bytes],
    ['Context and work', memory.working_bytes],
  ];
  const offloads = memory.expert_vram_bytes > 0;
  if (offloads) onDevice.unshift(['Experts', memory.expert_vram_bytes]);
  const inRam = offloads ?
      [['Experts', memory.expert_ram_bytes], ['Conversations', memory.cache_bytes]] :
      [['RAM', memory.cache_bytes]];
  const limit = memory.expert_ram_bytes + memory.cache_limit_bytes;
  $('#memory').replaceChildren(
      memoryBar(device, loaded ? `up to ${format.bytes(planned)}` : 'unloaded', planned, onDevice),
      memoryBar(
          offloads ? 'RAM' : 'Conversation cache',
          limit > 0 ? `up to ${format.bytes(limit)}` : 'off', limit, inRam));
}

function drawTable(selector, rows) {
  const shown = rows.slice(0, MOST_ROWS);
  if (rows.length > MOST_ROWS) shown.push([`and ${format.number(rows.length - MOST_ROWS)} more`]);
  const table = $(selector);
  table.hidden = rows.length === 0;
  table.tBodies[0].replaceChildren(
      ...shown.map((cells) => element('tr', {}, ...cells.map((cell) => element('td', {}, cell)))));
}

function requestRow({state, prompt_tokens: prompt, generated_tokens: generated}) {
  const label = element('span', {className: `state ${state}`}, STATES[state]);
  return [label, format.number(prompt), format.number(generated)];
}

function conversationRow({tokens, in_ram: inRam, on_disk: onDisk}) {
  return [inRam && onDisk ? 'RAM and disk' : onDisk ? 'Disk' : 'RAM', format.number(tokens)];
}

function draw(now) {
  recordSpeed(now);
  drawExperts(now.experts, previous?.experts);
  drawFigures(now);
  drawChart(now.uptime_seconds);
  drawMemory(now);
  drawTable('#queue', now.requests.map(requestRow));
  drawTable('#cached', now.conversations.map(conversationRow));
  const served = format.count(now.ended.requests, 'request');
  $('#uptime').textContent = `Up for ${format.duration(now.uptime_seconds)} · ${served} ended`;
  previous = now;
}

let polling = false;

/** Follows the server for as long as the monitor is on show. */
export async function showMonitor() {
  if (polling) return;
  polling = true;
  while (!$('#monitor').hidden) {
    try {
      if (!document.hidden) draw(await get('monitor'));
      notify();
    } catch (error) {
      notify(error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  polling = false;
}
