// The map's layers, unpacked from what packing.py wrote. Places are metres east and south of the map's corner.
// A `camera` turns them into the canvas's pixels, of which `density` make one of the screen's.

function unpackPlaces([east, south], step) {
  return [east, south].map((moves) => {
    let sum = 0;
    return Float64Array.from(moves, (move) => (sum += move) * step);
  });
}

class DotLayer {
  static MOST_CIRCLES = 8000;
  static DETAIL_PX_PER_M = 1.5;

  constructor({ groups, isDetail }, step) {
    this.leastScale = isDetail ? DotLayer.DETAIL_PX_PER_M : 0;
    this.groups = groups.map(({ key, moves }) => ({ key, places: unpackPlaces(moves, step) }));
  }

  draw(context, camera) {
    const { scale, left, top, width, height, density } = camera;
    if (scale < this.leastScale * density) return;
    const radius = Math.min(Math.max(0.9 * scale, 2 * density), 5.5 * density);
    const shown = this.groups.map(({ places: [xs, ys] }) => {
      const pixels = [];
      for (let i = 0; i < xs.length; i++) {
        const x = xs[i] * scale + left, y = ys[i] * scale + top;
        if (x > -radius && y > -radius && x < width + radius && y < height + radius) pixels.push(x, y);
      }
      return pixels;
    });
    const count = shown.reduce((sum, pixels) => sum + pixels.length / 2, 0);
    if (count > DotLayer.MOST_CIRCLES) return this.#drawDensity(context, camera, shown);
    Object.assign(context, { lineWidth: Math.min(radius / 2, 1.6 * density), strokeStyle: "#141a22c0" });
    this.groups.forEach(({ key }, group) => {
      context.fillStyle = key.colour;
      for (let pixels = shown[group], i = 0; i < pixels.length; i += 2) {
        context.beginPath();
        context.arc(pixels[i], pixels[i + 1], radius, 0, 2 * Math.PI);
        context.stroke();
        context.fill();
      }
    });
  }

  // Too many to tell apart: each small cell takes the mean colour of its cars, and is the stronger the more it has.
  #drawDensity(context, { width, height, density }, shown) {
    const cell = 2 * density, cols = Math.ceil(width / cell), rows = Math.ceil(height / cell);
    const sums = new Float32Array(cols * rows * 4), image = new ImageData(cols, rows);
    let cars = 0, cells = 0;
    this.groups.forEach(({ key }, group) => {
      const colour = [1, 3, 5].map((start) => parseInt(key.colour.slice(start, start + 2), 16));
      for (let pixels = shown[group], i = 0; i < pixels.length; i += 2) {
        const col = Math.floor(pixels[i] / cell), row = Math.floor(pixels[i + 1] / cell), at = (row * cols + col) * 4;
        if (col < 0 || row < 0 || col >= cols || row >= rows) continue;
        for (let band = 0; band < 3; band++) sums[at + band] += colour[band];
        cars += 1;
        cells += sums[at + 3]++ === 0;
      }
    });
    for (let at = 0; at < sums.length; at += 4) {
      const count = sums[at + 3];
      if (!count) continue;
      for (let band = 0; band < 3; band++) image.data[at + band] = sums[at + band] / count;
      image.data[at + 3] = 255 * Math.sqrt((0.5 * count * cells) / cars);
    }
    const sheet = Object.assign(document.createElement("canvas"), { width: cols, height: rows });
    sheet.getContext("2d").putImageData(image, 0, 0);
    context.drawImage(sheet, 0, 0, cols * cell, rows * cell);
  }
}

class ShapeLayer {
  static SHAPES_A_PATH = 200;

  constructor({ keys, keyOf, dimensions, paths, points, moves, sheet }, step) {
    Object.assign(this, { keys, keyOf, dimensions, sheet });
    [this.xs, this.ys] = unpackPlaces(moves, step);
    const starts = (counts) => {
      let sum = 0;
      return Int32Array.from([0, ...counts], (count) => (sum += count));
    };
    [this.firstPath, this.firstPoint] = [starts(paths), starts(points)];
    this.boxes = keyOf.map((_, shape) => {
      const box = [Infinity, Infinity, -Infinity, -Infinity];
      for (let i = this.firstPoint[this.firstPath[shape]]; i < this.firstPoint[this.firstPath[shape + 1]]; i++) {
        box[0] = Math.min(box[0], this.xs[i]);
        box[1] = Math.min(box[1], this.ys[i]);
        box[2] = Math.max(box[2], this.xs[i]);
        box[3] = Math.max(box[3], this.ys[i]);
      }
      return box;
    });
  }

  #within(left, top, right, bottom) {
    const shapes = [];
    this.boxes.forEach((box, shape) => {
      if (box[0] <= right && box[1] <= bottom && box[2] >= left && box[3] >= top) shapes.push(shape);
    });
    return shapes;
  }

  #path(shapes, { scale, left, top }) {
    const path = new Path2D();
    for (const shape of shapes) {
      for (let part = this.firstPath[shape]; part < this.firstPath[shape + 1]; part++) {
        const first = this.firstPoint[part];
        path.moveTo(this.xs[first] * scale + left - 0.01, this.ys[first] * scale + top); // so that a point is a dot
        for (let i = first; i < this.firstPoint[part + 1]; i++) path.lineTo(this.xs[i] * scale + left, this.ys[i] * scale + top);
      }
    }
    return path;
  }

  #lineWidth({ scale, density }, isCrowded) {
    return Math.min(Math.max(2.6 * scale, (isCrowded ? 1 : 2.7) * density), 5 * density);
  }

  draw(context, camera) {
    const { scale, left, top, width, height, density } = camera, margin = 10 * density;
    const shown = this.#within(...[-left - margin, -top - margin, width - left + margin, height - top + margin].map((side) => side / scale));
    const isCrowded = shown.length > 5000, lineWidth = this.#lineWidth(camera, isCrowded);
    const byKey = this.keys.map(() => [[], []]);
    for (const shape of shown) byKey[this.keyOf[shape]][Number(this.dimensions[shape] === 2)].push(shape);
    const stroke = (path, strokeStyle, lineWidth) => Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
    const inBatches = (shapes, size, paint) => {
      for (let i = 0; i < shapes.length; i += size) paint(this.#path(shapes.slice(i, i + size), camera));
    };
    const batch = isCrowded ? ShapeLayer.SHAPES_A_PATH : 1; // in one path, areas that overlap would make holes
    this.keys.forEach(({ colour, style }, number) => {
      const [lines, areas] = byKey[number];
      const opacity = style === "faint" ? "30" : isCrowded ? "c0" : scale < DotLayer.DETAIL_PX_PER_M * density ? "88" : "58";
      context.fillStyle = style === "blank" ? hatching(context, colour, density) : colour + opacity;
      inBatches(areas, batch, (path) => {
        if (style !== "outline") context.fill(path, "evenodd");
        if (!isCrowded || style === "outline") stroke(path, colour, (style === "blank" ? 0.6 : 1.3) * density);
      });
      // What has no figure lies under the rest, and each coloured line has a dark edge.
      context.setLineDash(style === "blank" && !isCrowded ? [2 * density, 3 * density] : []);
      if (style !== "solid") inBatches(lines, batch, (path) => stroke(path, `${colour}a0`, Math.max(lineWidth / 2.5, density)));
      else if (!isCrowded) inBatches(lines, batch, (path) => stroke(path, "#141a22c0", lineWidth + 1.4 * density));
      context.setLineDash([]);
    });
    this.keys.forEach(({ colour, style }, number) => {
      if (style === "solid") inBatches(byKey[number][0], batch, (path) => stroke(path, colour, lineWidth));
    });
  }

  // Draw a halo around some shapes. The layer is drawn over it.
  highlight(context, camera, shapes) {
    const path = this.#path(shapes, camera), isArea = this.dimensions[shapes[0]] === 2;
    const inner = (isArea ? 0 : this.#lineWidth(camera)) + 6 * camera.density;
    Object.assign(context, { strokeStyle: "#141a22", lineWidth: inner + 2 * camera.density }).stroke(path);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: inner }).stroke(path);
  }

  // Return the nearest line within `reach`, or else the smallest area that holds the point, or -1.
  shapeAt(context, [x, y], reach) {
    const near = this.#within(x - reach, y - reach, x + reach, y + reach);
    const pathOf = (shape) => this.#path([shape], { scale: 100 / reach, left: (-x * 100) / reach, top: (-y * 100) / reach });
    for (const lineWidth of [20, 50, 100, 200]) {
      context.lineWidth = lineWidth;
      const line = near.find((shape) => this.dimensions[shape] < 2 && context.isPointInStroke(pathOf(shape), 0, 0));
      if (line !== undefined) return line;
    }
    const size = (shape) => (this.boxes[shape][2] - this.boxes[shape][0]) * (this.boxes[shape][3] - this.boxes[shape][1]);
    const areas = near.filter((shape) => this.dimensions[shape] === 2 && context.isPointInPath(pathOf(shape), 0, 0, "evenodd"));
    return areas.sort((a, b) => size(a) - size(b))[0] ?? -1;
  }

  // Return the box around those of some shapes that were seen, or else around all.
  boxOf(shapes) {
    const seen = shapes.filter((shape) => this.keys[this.keyOf[shape]].style !== "blank");
    const boxes = (seen.length ? seen : shapes).map((shape) => this.boxes[shape]);
    return [Math.min, Math.min, Math.max, Math.max].map((pick, side) => boxes.reduce((end, box) => pick(end, box[side]), boxes[0][side]));
  }
}

function hatching(context, colour, density) {
  const side = Math.round(8 * density), sheet = Object.assign(document.createElement("canvas"), { width: side, height: side });
  const pen = Object.assign(sheet.getContext("2d"), { strokeStyle: `${colour}b0`, lineWidth: density });
  pen.stroke(new Path2D(`M0 ${side}L${side} 0`));
  return context.createPattern(sheet, "repeat");
}
