#include "net.h"

namespace {

const Spec kBytes = u8({}, 0.02F, 100);

void shapes() {
  one_layer("Reshape", {f32({2, 3, 4})}, {}, &INetwork::AddReshapeLayer, ReshapeDescriptor({4, 6}));
  one_layer("Reshape-other_scale", {kBytes.with({2, 3})}, {u8({}, 0.5F, 7)}, &INetwork::AddReshapeLayer,
            ReshapeDescriptor({3, 2}));
  one_layer("Permute", {f32({2, 3, 4, 1})}, {}, &INetwork::AddPermuteLayer, PermuteDescriptor({0, 2, 3, 1}));
  one_layer("Transpose", {f32({2, 3, 4, 1})}, {}, &INetwork::AddTransposeLayer, TransposeDescriptor({0, 2, 3, 1}));
  one_layer("Rank", {f32({2, 1, 3})}, {i32()}, &INetwork::AddRankLayer);
  for (const auto& [name, spec] : Named<Spec>{{"float32", f32({2, 3})}, {"int32", i32({2, 3})}}) {
    Net net("Fill-" + name);
    net.save(net.add(net->AddFillLayer(FillDescriptor(7)), {net.input(i32({2}), {2, 3})}, {spec}));
  }
#if IS_NEW
  one_layer("Shape", {f32({2, 1, 3})}, {i32()}, &INetwork::AddShapeLayer);
  one_layer("Tile", {f32({2, 3})}, {}, &INetwork::AddTileLayer, TileDescriptor({3, 2}));
  for (const unsigned axis : {1, 2})
    one_layer("ChannelShuffle-axis" + std::to_string(axis), {f32({2, 6, 6})}, {}, &INetwork::AddChannelShuffleLayer,
              ChannelShuffleDescriptor(2, axis));
  Net net("ReverseV2");
  net.save(net.add(net->AddReverseV2Layer(), {net.input(f32({2, 3, 4})), net.input(i32({2}), {0, -1})}));
#endif
}

void slices() {
  one_layer("Slice", {f32({3, 4, 2})}, {}, &INetwork::AddSliceLayer, SliceDescriptor({1, 1, 0}, {2, 2, 1}));
  const struct {
    std::string name;
    std::vector<int> begin, end, stride;
    int begin_mask = 0, end_mask = 0, shrink_mask = 0;
  } rows[] = {
      {"steps", {0, 1, 0}, {3, -1, 9}, {2, 1, 3}},
      {"backwards", {2, -1, 0}, {0, 0, 0}, {-1, -2, -1}, 4, 6},
      {"shrink", {1, 1, 2}, {2, 3, 3}, {1, 1, 1}, 2, 0, 5},
      {"shrink_all", {1, 1, 2}, {2, 2, 3}, {1, 1, 1}, 0, 0, 7},
  };
  for (const auto& row : rows) {
    StridedSliceDescriptor slice(row.begin, row.end, row.stride);
    slice.m_BeginMask = row.begin_mask;
    slice.m_EndMask = row.end_mask;
    slice.m_ShrinkAxisMask = row.shrink_mask;
    one_layer("StridedSlice-" + row.name, {f32({3, 4, 5})}, {f32(row.shrink_mask == 7 ? Dims{1} : Dims{})},
              &INetwork::AddStridedSliceLayer, slice);
  }
}

// Parts of a tensor of two axes.
void views() {
  const struct {
    std::string name;
    Dims whole;
    std::vector<Dims> origins, sizes;
    Spec type = f32(), other = f32();
  } rows[] = {
      {"rows", {5, 3}, {{0, 0}, {2, 0}}, {{2, 3}, {3, 3}}},
      {"columns_out_of_order", {2, 6}, {{0, 4}, {0, 0}, {0, 1}}, {{2, 2}, {2, 1}, {2, 3}}},
      {"mosaic", {3, 4}, {{0, 0}, {0, 1}, {2, 0}}, {{2, 1}, {2, 3}, {1, 4}}},
      {"uint8", {2, 6}, {{0, 0}, {0, 3}}, {{2, 3}, {2, 3}}, kBytes, u8({}, 0.031F, 120)},
  };
  for (const auto& [name, whole, origins, sizes, type, other] : rows) {
    ViewsDescriptor views(origins.size(), 2);
    std::vector<Spec> parts;
    for (unsigned view = 0; view < origins.size(); ++view) {
      for (const unsigned axis : {0, 1}) {
        views.SetViewOriginCoord(view, axis, origins[view][axis]);
        views.SetViewSize(view, axis, sizes[view][axis]);
      }
      parts.push_back((view == 0 ? type : other).with(sizes[view]));
    }
    one_layer("Splitter-" + name, {type.with(whole)}, parts, &INetwork::AddSplitterLayer, views);
    one_layer("Concat-" + name, parts, {type.with(whole)}, &INetwork::AddConcatLayer, views.GetOrigins());
  }
  one_layer("Stack", {f32({2, 3}), f32({2, 3})}, {}, &INetwork::AddStackLayer, StackDescriptor(1, 2, {2, 3}));
}

void pads() {
  PadDescriptor pad({{1, 0}, {2, 1}}, 7);
  one_layer("Pad", {f32({2, 3})}, {f32({3, 6})}, &INetwork::AddPadLayer, pad);
  one_layer("Pad-uint8", {kBytes.with({2, 3})}, {kBytes.with({3, 6})}, &INetwork::AddPadLayer, pad);
#if IS_NEW
  for (const auto& [name, mode] :
       Named<PaddingMode>{{"reflect", PaddingMode::Reflect}, {"symmetric", PaddingMode::Symmetric}}) {
    pad.m_PaddingMode = mode;
    one_layer("Pad-" + name, {f32({2, 3})}, {}, &INetwork::AddPadLayer, pad);
  }
#endif
}

void blocks() {
  for (const auto& [name, layout] : kLayouts) {
    const SpaceToDepthDescriptor depth(2, layout);
    one_layer("SpaceToDepth-" + name, {f32(laid_out(layout, {1, 2, 4, 3}))}, {}, &INetwork::AddSpaceToDepthLayer,
              depth);
    one_layer("DepthToSpace-" + name, {f32(laid_out(layout, {1, 1, 2, 12}))}, {}, &INetwork::AddDepthToSpaceLayer,
              depth);
    SpaceToBatchNdDescriptor to_batch({2, 3}, {{1, 0}, {0, 2}});
    BatchToSpaceNdDescriptor to_space({2, 3}, {{1, 0}, {0, 2}});
    to_batch.m_DataLayout = to_space.m_DataLayout = layout;
    for (const auto& [suffix, type] : Named<Spec>{{"", f32()}, {"_uint8", kBytes}}) {
      one_layer("SpaceToBatchNd-" + name + suffix, {type.with(laid_out(layout, {2, 3, 4, 2}))}, {},
                &INetwork::AddSpaceToBatchNdLayer, to_batch);
      one_layer("BatchToSpaceNd-" + name + suffix, {type.with(laid_out(layout, {6, 2, 2, 2}))}, {},
                &INetwork::AddBatchToSpaceNdLayer, to_space);
    }
  }
}

void gathers() {
  for (const int axis : {0, -1}) {
    if (!IS_NEW && axis != 0) continue;
    Net net(axis == 0 ? "Gather" : "Gather-last_axis");
    net.save(net.add(net->AddGatherLayer(GatherDescriptor(axis)),
                     {net.input(f32({3, 2, 4})), net.input(i32({2, 2}, 0, 2))},
                     {f32(axis == 0 ? Dims{2, 2, 2, 4} : Dims{3, 2, 2, 2})}));
  }
#if IS_NEW
  one_layer("GatherNd", {f32({3, 3, 2}), i32({4, 2}, 0, 2)}, {}, &INetwork::AddGatherNdLayer);
#endif
}

}  // namespace

void movement_cases() {
  for (const auto family : {shapes, slices, views, pads, blocks, gathers}) family();
}
